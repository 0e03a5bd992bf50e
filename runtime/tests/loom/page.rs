//! A model of a trace's page, which one thread reads while another writes.

use crate::harness::{model, share, spawn};
use crate::kernel::protocol::page::Page;

#[test]
fn a_reader_of_a_page_sees_whole_records_only() {
    model(4, || {
        let page = share(Page::new(5));
        let writer = spawn(&page, |page| {
            let append = |word| {
                page.append(|room| {
                    room.put(0, [word; 2]);
                    2
                })
            };
            assert_eq!([1, 2, 3].map(append), [Ok(()), Ok(()), Err(2)]);
        });
        let seen: Vec<_> = page.read().collect();
        assert!(seen.len() % 2 == 0 && [1, 1, 2, 2].starts_with(&seen), "{seen:?}");
        writer.join().unwrap();
    });
}
