//! Memory that lies in a file, of which no more than a budget is kept in the process.
//!
//! A buffer keeps its address while its pages come and go, so nothing above this layer has to find it anew.
//! Touching it is always right, whatever is known of that: the kernel brings in a page that is missing. All
//! that `pager` decides is therefore advice, for speed and for the size of the process. We rejected copying
//! data to and from files, since a program may look at its buffers at any time between scopes.

mod file;
mod pager;
pub(crate) mod paging;
pub(crate) mod stats;
