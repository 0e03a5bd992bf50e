//! An access of any kind, in the form that the runtime's builder takes.
#![forbid(unsafe_code)]

use neardag::{AnyData, AnyView, Handle};

type Bytes = AnyData<'static, [u8]>;
type AnyRead = <Bytes as Handle<'static, [u8]>>::Read;
type AnyWrite = <Bytes as Handle<'static, [u8]>>::Write;
type AnyCommute = <Bytes as Handle<'static, [u8]>>::Commute;
type AnyReduce = <Bytes as Handle<'static, [u8]>>::Reduce;

/// The runtime takes a tuple of options as an access list, but no enum. So this has an option for each
/// mode, of which just one is `Some`.
pub(crate) type TaskAccess =
    (Option<AnyRead>, Option<AnyWrite>, Option<AnyCommute>, Option<AnyReduce>);

/// What a body gets for a [`TaskAccess`].
pub(super) type TaskView<'t> =
    (Option<&'t [u8]>, Option<&'t mut [u8]>, Option<&'t mut [u8]>, Option<&'t mut [u8]>);

/// The one view that is there.
pub(super) fn only((read, write, commute, reduce): TaskView<'_>) -> Option<AnyView<'_, [u8]>> {
    read.map(AnyView::Read).or(write.or(commute).or(reduce).map(AnyView::Write))
}
