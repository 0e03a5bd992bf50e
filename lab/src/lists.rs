//! A list for each task, all in one allocation.

use std::ops::Index;

#[derive(Debug)]
pub(crate) struct Lists<T> {
    /// Where each list starts, and where the last ends.
    bounds: Vec<u32>,
    items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { bounds: vec![0], items: Vec::new() }
    }
}

impl<T> Lists<T> {
    pub(crate) fn push(&mut self, list: impl IntoIterator<Item = T>) {
        self.items.extend(list);
        self.bounds.push(self.items.len() as u32);
    }

    /// The number of items in all the lists.
    pub(crate) fn total(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }
}

impl Lists<u32> {
    /// So many lists, from pairs of a list's number and one of its items. Each list is sorted, without repeats.
    pub(crate) fn from_pairs(lists: usize, mut pairs: Vec<(u32, u32)>) -> Self {
        pairs.sort_unstable();
        pairs.dedup();
        let mut pairs = pairs.into_iter().peekable();
        let mut all = Self::default();
        for list in 0..lists as u32 {
            all.push(std::iter::from_fn(|| Some(pairs.next_if(|pair| pair.0 == list)?.1)));
        }
        all
    }

    /// For each index, the numbers of the lists that contain the index, in increasing order.
    pub(crate) fn inverse(&self) -> Self {
        // A counting sort: count each index, sum the counts into bounds, and then fill the lists.
        let mut bounds = vec![0; self.bounds.len()];
        for &item in &self.items {
            bounds[item as usize + 1] += 1;
        }
        for index in 1..bounds.len() {
            bounds[index] += bounds[index - 1];
        }
        let mut next = bounds.clone();
        let mut items = vec![0; self.items.len()];
        for list in 0..self.bounds.len() - 1 {
            for &item in &self[list] {
                items[next[item as usize] as usize] = list as u32;
                next[item as usize] += 1;
            }
        }
        Self { bounds, items }
    }
}

impl<T> Index<usize> for Lists<T> {
    type Output = [T];

    fn index(&self, list: usize) -> &[T] {
        &self.items[self.bounds[list] as usize..self.bounds[list + 1] as usize]
    }
}
