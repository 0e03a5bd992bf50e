! The Fortran 2008 interface of neardag. docs/fortran.md is its guide, and neardag.h describes each call.
! Compile this file with your program, since a compiled module suits only one compiler.
!
! A string that goes to a call must end in c_null_char. Memory is given with c_loc, or a section with
! neardag_block, so it must have the target attribute. A callback must be bind(c) and recursive.
module neardag
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int), parameter :: NEARDAG_OK = 0, NEARDAG_MISUSE = 1, NEARDAG_CONFIG = 2, NEARDAG_FAILED = 3, &
    NEARDAG_CANCELLED = 4, NEARDAG_NO_MEMORY = 5, NEARDAG_RANK = 6, NEARDAG_MISMATCH = 7, NEARDAG_MATRIX = 8, &
    NEARDAG_OTHER = 9, NEARDAG_FILE = 10, NEARDAG_PENDING = 1000
  integer(c_int), parameter :: NEARDAG_READ = 1, NEARDAG_WRITE = 2, NEARDAG_COMMUTE = 3, NEARDAG_REDUCE = 4
  integer(c_int), parameter :: NEARDAG_ANYWHERE = 0, NEARDAG_NEAR_ZONE = 1, NEARDAG_ON_ZONE = 2, NEARDAG_ON_RANK = 3, &
    NEARDAG_ON_WORKER = 4
  integer(c_int), parameter :: NEARDAG_SHIFTED = 0, NEARDAG_CLAMPED = 1, NEARDAG_WRAPPED = 2
  integer(c_int), parameter :: NEARDAG_BY_WORKERS = 0, NEARDAG_BY_BLOCKING_THREAD = 1, NEARDAG_BY_SUBMITTER = 2
  integer(c_int), parameter :: NEARDAG_FLOAT = 1, NEARDAG_DOUBLE = 2, NEARDAG_COMPLEX_FLOAT = 3, &
    NEARDAG_COMPLEX_DOUBLE = 4
  integer(c_int), parameter :: NEARDAG_ANY_METHOD = 0, NEARDAG_CHOLESKY = 1, NEARDAG_LU = 2, NEARDAG_QR = 3

  type, bind(c) :: neardag_data
    integer(c_int64_t) :: id = 0, key = 0
  end type

  type, bind(c) :: neardag_collection
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_recording
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_ticket
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_access
    type(neardag_data) :: data
    integer(c_int) :: mode
  end type

  type, bind(c) :: neardag_view
    type(c_ptr) :: data
    integer(c_size_t) :: bytes
  end type

  type, bind(c) :: neardag_call
    type(c_ptr) :: views
    integer(c_size_t) :: count
    type(c_ptr) :: argument
    integer(c_int64_t) :: iteration
    type(c_ptr) :: point = c_null_ptr, context = c_null_ptr
  end type

  type, bind(c) :: neardag_task
    type(c_funptr) :: body = c_null_funptr
    type(c_ptr) :: accesses = c_null_ptr
    integer(c_size_t) :: count = 0
    type(c_ptr) :: argument = c_null_ptr
    integer(c_size_t) :: argument_bytes = 0
    type(c_funptr) :: cleanup = c_null_funptr
    type(c_ptr) :: name = c_null_ptr
    integer(c_int64_t) :: priority = 0
    integer(c_int) :: steering = 0, place = 0
    type(c_ptr) :: reserved = c_null_ptr
  end type

  type, bind(c) :: neardag_solution
    integer(c_int) :: method
    real(c_double) :: residual, log_abs_det, seconds
    integer(c_int64_t) :: reserved(8)
  end type

  type, bind(c) :: neardag_dense
    type(c_ptr) :: data = c_null_ptr
    integer(c_size_t) :: rows = 0, cols = 0, ld = 0
    integer(c_size_t) :: grid_rows = 0, grid_cols = 0, block_rows = 0, block_cols = 0, source_row = 0, source_col = 0
  end type

  type, bind(c) :: neardag_saved_list
    type(c_ptr) :: name = c_null_ptr, data = c_null_ptr
    integer(c_size_t) :: count = 0
    type(c_ptr) :: layout = c_null_ptr
  end type

  type, bind(c) :: neardag_checkpoints
    type(c_ptr) :: folder = c_null_ptr, lists = c_null_ptr
    integer(c_size_t) :: count = 0, keep = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_array
    type(c_ptr) :: data = c_null_ptr
    integer(c_size_t) :: element_bytes = 0, extents(3) = 1, strides(3) = 0
  end type

  type, bind(c) :: neardag_object_type
    type(c_ptr) :: name = c_null_ptr
    integer(c_size_t) :: view_bytes = 0
    type(c_funptr) :: create = c_null_funptr, destroy = c_null_funptr, bytes = c_null_funptr
    type(c_funptr) :: pack = c_null_funptr, unpack = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_balance
    integer(c_size_t) :: moved = 0
    real(c_double) :: imbalance_before = 0, imbalance_after = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_reducer
    type(c_funptr) :: merge = c_null_funptr
    type(c_ptr) :: identity = c_null_ptr
    type(c_funptr) :: start = c_null_funptr, finish = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
    integer(c_size_t) :: lanes = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_memory_use
    integer(c_int64_t) :: budget_bytes = 0, reserved_bytes = 0, peak_bytes = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_section
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_setup
    type(c_ptr) :: options = c_null_ptr
    type(c_funptr) :: on_worker_start = c_null_funptr, on_stall = c_null_funptr
    type(c_ptr) :: context = c_null_ptr
    type(c_funptr) :: all_gather = c_null_funptr
    type(c_ptr) :: gather_context = c_null_ptr
    integer(c_int) :: rank = 0, size = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  ! This is C's neardag_matrix, whose name in Fortran is that of a status.
  type, bind(c) :: neardag_matrix_view
    type(c_ptr) :: data = c_null_ptr
    integer(c_size_t) :: rows = 0, cols = 0, ld = 0
  end type

  type, bind(c) :: neardag_completer
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_device_task
    type(c_funptr) :: body = c_null_funptr
    integer(c_int64_t) :: scratch_bytes = 0
    integer(c_int) :: whenever_it_fits = 0
    integer(c_int) :: device_number = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_queue
    type(c_ptr) :: handle = c_null_ptr, interface_name = c_null_ptr
    type(neardag_view) :: scratch = neardag_view(c_null_ptr, 0)
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_kernel_argument
    type(c_ptr) :: value = c_null_ptr
    integer(c_size_t) :: bytes = 0
  end type

  type, bind(c) :: neardag_kernel
    type(c_ptr) :: source = c_null_ptr, name = c_null_ptr, arguments = c_null_ptr
    integer(c_size_t) :: count = 0, dimensions = 0, size(3) = 0, group(3) = 0
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c) :: neardag_grid
    integer(c_int64_t) :: id = 0
  end type

  type, bind(c) :: neardag_domain
    integer(c_size_t) :: dimensions = 0, end(3) = 0, first(3) = 0
  end type

  type, bind(c) :: neardag_projection
    type(neardag_grid) :: grid
    integer(c_int) :: mode = 0, edge = 0, offset(3) = 0
    integer(c_size_t) :: start = 0, bytes = 0
  end type

  abstract interface
    integer(c_int) function neardag_body(task) bind(c)
      import
      type(neardag_call), intent(in) :: task
    end function
  end interface

  interface
    integer(c_int) function neardag_fail(message) bind(c, name="neardag_fail")
      import
      character(kind=c_char), intent(in) :: message(*)
    end function

    integer(c_int) function neardag_create(options, runtime) bind(c, name="neardag_create")
      import
      character(kind=c_char), intent(in) :: options(*)
      type(c_ptr), intent(out) :: runtime
    end function

    integer(c_int) function neardag_create_on_ranks(options, rank, size, all_gather, context, runtime) &
        bind(c, name="neardag_create_on_ranks")
      import
      character(kind=c_char), intent(in) :: options(*)
      integer(c_int), value :: rank, size
      type(c_funptr), value :: all_gather
      type(c_ptr), value :: context
      type(c_ptr), intent(out) :: runtime
    end function

    integer(c_int) function neardag_destroy(runtime) bind(c, name="neardag_destroy")
      import
      type(c_ptr), value :: runtime
    end function

    integer(c_int) function neardag_world(runtime, rank, size) bind(c, name="neardag_world")
      import
      type(c_ptr), value :: runtime
      integer(c_int), intent(out) :: rank, size
    end function

    integer(c_int) function neardag_statistic(runtime, name, index, figure) bind(c, name="neardag_statistic")
      import
      type(c_ptr), value :: runtime
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: index
      integer(c_int64_t), intent(out) :: figure
    end function

    integer(c_int) function neardag_warnings(runtime, lines) bind(c, name="neardag_warnings")
      import
      type(c_ptr), value :: runtime
      type(c_ptr), intent(out) :: lines
    end function

    integer(c_int) function neardag_allocate(runtime, bytes, placement, memory) bind(c, name="neardag_allocate")
      import
      type(c_ptr), value :: runtime
      integer(c_size_t), value :: bytes
      character(kind=c_char), intent(in) :: placement(*)
      type(c_ptr), intent(out) :: memory
    end function

    integer(c_int) function neardag_free(memory) bind(c, name="neardag_free")
      import
      type(c_ptr), value :: memory
    end function

    integer(c_int) function neardag_run(runtime, submit, context) bind(c, name="neardag_run")
      import
      type(c_ptr), value :: runtime
      type(c_funptr), value :: submit
      type(c_ptr), value :: context
    end function

    integer(c_int) function neardag_run_shared(runtime, submit, context) bind(c, name="neardag_run_shared")
      import
      type(c_ptr), value :: runtime
      type(c_funptr), value :: submit
      type(c_ptr), value :: context
    end function

    integer(c_int) function neardag_cancel(scope) bind(c, name="neardag_cancel")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_lend(scope, memory, bytes, data) bind(c, name="neardag_lend")
      import
      type(c_ptr), value :: scope, memory
      integer(c_size_t), value :: bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_lend_const(scope, memory, bytes, data) bind(c, name="neardag_lend_const")
      import
      type(c_ptr), value :: scope, memory
      integer(c_size_t), value :: bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_scratch(scope, bytes, data) bind(c, name="neardag_scratch")
      import
      type(c_ptr), value :: scope
      integer(c_size_t), value :: bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_split(scope, data, part_bytes, parts, count) bind(c, name="neardag_split")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_size_t), value :: part_bytes
      type(neardag_data), intent(inout) :: parts(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function neardag_unsplit(scope, data) bind(c, name="neardag_unsplit")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_discard(scope, data) bind(c, name="neardag_discard")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_reduction(scope, target, identity, merge, context, reduction) &
        bind(c, name="neardag_reduction")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: target
      type(c_ptr), value :: identity
      type(c_funptr), value :: merge
      type(c_ptr), value :: context
      type(neardag_data), intent(out) :: reduction
    end function

    integer(c_int) function neardag_submit(scope, task) bind(c, name="neardag_submit")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
    end function

    integer(c_int) function neardag_record_begin(scope) bind(c, name="neardag_record_begin")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_is_recording(scope, answer) bind(c, name="neardag_is_recording")
      import
      type(c_ptr), value :: scope
      integer(c_int), intent(out) :: answer
    end function

    integer(c_int) function neardag_record_end(scope, recording) bind(c, name="neardag_record_end")
      import
      type(c_ptr), value :: scope
      type(neardag_recording), intent(out) :: recording
    end function

    integer(c_int) function neardag_replay(scope, recording, times) bind(c, name="neardag_replay")
      import
      type(c_ptr), value :: scope
      type(neardag_recording), value :: recording
      integer(c_int64_t), value :: times
    end function

    integer(c_int) function neardag_copy(scope, data, into, bytes) bind(c, name="neardag_copy")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(c_ptr), value :: into
      integer(c_size_t), value :: bytes
    end function

    integer(c_int) function neardag_fetch(scope, data, ticket) bind(c, name="neardag_fetch")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(neardag_ticket), intent(out) :: ticket
    end function

    integer(c_int) function neardag_is_ready(scope, ticket, answer) bind(c, name="neardag_is_ready")
      import
      type(c_ptr), value :: scope
      type(neardag_ticket), value :: ticket
      integer(c_int), intent(out) :: answer
    end function

    integer(c_int) function neardag_wait(scope, ticket, into, bytes) bind(c, name="neardag_wait")
      import
      type(c_ptr), value :: scope
      type(neardag_ticket), value :: ticket
      type(c_ptr), value :: into
      integer(c_size_t), value :: bytes
    end function

    integer(c_int) function neardag_collect(scope, name, owner, bytes, context, collection) &
        bind(c, name="neardag_collect")
      import
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in) :: name(*)
      type(c_funptr), value :: owner, bytes
      type(c_ptr), value :: context
      type(neardag_collection), intent(out) :: collection
    end function

    integer(c_int) function neardag_get(scope, collection, key, data) bind(c, name="neardag_get")
      import
      type(c_ptr), value :: scope
      type(neardag_collection), value :: collection
      integer(c_int64_t), value :: key
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_lend_shared(scope, data, memory, bytes) bind(c, name="neardag_lend_shared")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(c_ptr), value :: memory
      integer(c_size_t), value :: bytes
    end function

    integer(c_int) function neardag_region(scope, data, start, bytes, runs, stride, region) &
        bind(c, name="neardag_region")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_size_t), value :: start, bytes, runs, stride
      type(neardag_data), intent(out) :: region
    end function

    integer(c_int) function neardag_broadcast(scope, data) bind(c, name="neardag_broadcast")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_release(scope, data) bind(c, name="neardag_release")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_solve(runtime, scalar, method, rows, cols, sides, a, lda, b, ldb, solution) &
        bind(c, name="neardag_solve")
      import
      type(c_ptr), value :: runtime
      integer(c_int), value :: scalar, method
      integer(c_size_t), value :: rows, cols, sides
      type(c_ptr), value :: a
      integer(c_size_t), value :: lda
      type(c_ptr), value :: b
      integer(c_size_t), value :: ldb
      type(neardag_solution), intent(out) :: solution
    end function

    integer(c_int) function neardag_accuracy(solution, condition, digits) bind(c, name="neardag_accuracy")
      import
      type(neardag_solution), intent(in) :: solution
      real(c_double), intent(out) :: condition, digits
    end function

    integer(c_int) function neardag_factor(runtime, scalar, method, a, factors) bind(c, name="neardag_factor")
      import
      type(c_ptr), value :: runtime
      integer(c_int), value :: scalar, method
      type(neardag_dense), intent(in) :: a
      type(c_ptr), intent(out) :: factors
    end function

    integer(c_int) function neardag_solve_with(factors, b) bind(c, name="neardag_solve_with")
      import
      type(c_ptr), value :: factors
      type(neardag_dense), intent(in) :: b
    end function

    integer(c_int) function neardag_free_factors(factors) bind(c, name="neardag_free_factors")
      import
      type(c_ptr), value :: factors
    end function

    integer(c_int) function neardag_least_squares(runtime, scalar, a, b, tolerance, x, rank) &
        bind(c, name="neardag_least_squares")
      import
      type(c_ptr), value :: runtime
      integer(c_int), value :: scalar
      type(neardag_dense), intent(in) :: a, b
      real(c_double), value :: tolerance
      type(neardag_dense), intent(in) :: x
      integer(c_size_t), intent(out) :: rank
    end function

    integer(c_int) function neardag_save(scope, checkpoints, step) bind(c, name="neardag_save")
      import
      type(c_ptr), value :: scope
      type(neardag_checkpoints), intent(in) :: checkpoints
      integer(c_int64_t), value :: step
    end function

    integer(c_int) function neardag_restore(scope, checkpoints, step) bind(c, name="neardag_restore")
      import
      type(c_ptr), value :: scope
      type(neardag_checkpoints), intent(in) :: checkpoints
      integer(c_int64_t), value :: step
    end function

    integer(c_int) function neardag_restore_latest(scope, checkpoints, step) bind(c, name="neardag_restore_latest")
      import
      type(c_ptr), value :: scope
      type(neardag_checkpoints), intent(in) :: checkpoints
      integer(c_int64_t), intent(inout) :: step
    end function

    integer(c_int) function neardag_saved_steps(folder, steps, room, count) bind(c, name="neardag_saved_steps")
      import
      character(kind=c_char), intent(in) :: folder(*)
      integer(c_int64_t), intent(inout) :: steps(*)
      integer(c_size_t), value :: room
      integer(c_size_t), intent(out) :: count
    end function

    integer(c_int) function neardag_scratch_aligned(scope, bytes, alignment, data) &
        bind(c, name="neardag_scratch_aligned")
      import
      type(c_ptr), value :: scope
      integer(c_size_t), value :: bytes, alignment
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_scratch_array(scope, shape, data) bind(c, name="neardag_scratch_array")
      import
      type(c_ptr), value :: scope
      type(neardag_array), intent(in) :: shape
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_own(scope, of_type, object, expected_bytes, data) bind(c, name="neardag_own")
      import
      type(c_ptr), value :: scope
      type(neardag_object_type), intent(in) :: of_type
      type(c_ptr), value :: object
      integer(c_int64_t), value :: expected_bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_shape(scope, data, shape) bind(c, name="neardag_shape")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(neardag_array), intent(out) :: shape
    end function

    integer(c_int) function neardag_take_back(scope, data) bind(c, name="neardag_take_back")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_acquire(scope, data, mode, array) bind(c, name="neardag_acquire")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_int), value :: mode
      type(neardag_array), intent(out) :: array
    end function

    integer(c_int) function neardag_end_acquire(scope, data) bind(c, name="neardag_end_acquire")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_lend_matrix(scope, first, rows, cols, ld, element_bytes, data) &
        bind(c, name="neardag_lend_matrix")
      import
      type(c_ptr), value :: scope, first
      integer(c_size_t), value :: rows, cols, ld, element_bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_lend_array(scope, array, data) bind(c, name="neardag_lend_array")
      import
      type(c_ptr), value :: scope
      type(neardag_array), intent(in) :: array
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_lend_const_array(scope, array, data) bind(c, name="neardag_lend_const_array")
      import
      type(c_ptr), value :: scope
      type(neardag_array), intent(in) :: array
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_lend_shared_matrix(scope, data, first, ld) &
        bind(c, name="neardag_lend_shared_matrix")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(c_ptr), value :: first
      integer(c_size_t), value :: ld
    end function

    integer(c_int) function neardag_lend_shared_array(scope, data, array) bind(c, name="neardag_lend_shared_array")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      type(neardag_array), intent(in) :: array
    end function

    type(c_ptr) function neardag_set_line(scope, file, line) bind(c, name="neardag_set_line")
      import
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in) :: file(*)
      integer(c_int), value :: line
    end function

    integer(c_int) function neardag_copy_to(scope, data, rank) bind(c, name="neardag_copy_to")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_int), value :: rank
    end function

    integer(c_int) function neardag_owner(scope, data, rank) bind(c, name="neardag_owner")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_int), intent(out) :: rank
    end function

    integer(c_int) function neardag_move_to(scope, data, rank) bind(c, name="neardag_move_to")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_int), value :: rank
    end function

    integer(c_int) function neardag_move_for_good(scope, data, rank) bind(c, name="neardag_move_for_good")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_int), value :: rank
    end function

    integer(c_int) function neardag_time_tasks(scope, data, count) bind(c, name="neardag_time_tasks")
      import
      type(c_ptr), value :: scope
      type(neardag_data), intent(in) :: data(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function neardag_rebalance(scope, data, count, balance) bind(c, name="neardag_rebalance")
      import
      type(c_ptr), value :: scope
      type(neardag_data), intent(in) :: data(*)
      integer(c_size_t), value :: count
      type(neardag_balance), intent(out) :: balance
    end function

    subroutine neardag_pack(packer, from, bytes) bind(c, name="neardag_pack")
      import
      type(c_ptr), value :: packer, from
      integer(c_size_t), value :: bytes
    end subroutine

    integer(c_int) function neardag_reduction_with(scope, target, reducer, reduction) &
        bind(c, name="neardag_reduction_with")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: target
      type(neardag_reducer), intent(in) :: reducer
      type(neardag_data), intent(out) :: reduction
    end function

    integer(c_int) function neardag_discard_recording(scope, recording) bind(c, name="neardag_discard_recording")
      import
      type(c_ptr), value :: scope
      type(neardag_recording), value :: recording
    end function

    integer(c_int) function neardag_subset(runtime, name, ranks, count, group) bind(c, name="neardag_subset")
      import
      type(c_ptr), value :: runtime
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), intent(in) :: ranks(*)
      integer(c_size_t), value :: count
      type(c_ptr), intent(out) :: group
    end function

    integer(c_int) function neardag_survivors(runtime, group) bind(c, name="neardag_survivors")
      import
      type(c_ptr), value :: runtime
      type(c_ptr), intent(out) :: group
    end function

    integer(c_int) function neardag_begin(runtime, scope) bind(c, name="neardag_begin")
      import
      type(c_ptr), value :: runtime
      type(c_ptr), intent(out) :: scope
    end function

    integer(c_int) function neardag_begin_shared(runtime, scope) bind(c, name="neardag_begin_shared")
      import
      type(c_ptr), value :: runtime
      type(c_ptr), intent(out) :: scope
    end function

    integer(c_int) function neardag_end(scope) bind(c, name="neardag_end")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_wait_all(scope) bind(c, name="neardag_wait_all")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_check(scope) bind(c, name="neardag_check")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_cancel_because(scope, cause) bind(c, name="neardag_cancel_because")
      import
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in) :: cause(*)
    end function

    integer(c_int) function neardag_is_cancelled(scope) bind(c, name="neardag_is_cancelled")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_scope_ranks(scope, rank, size) bind(c, name="neardag_scope_ranks")
      import
      type(c_ptr), value :: scope
      integer(c_int), intent(out) :: rank, size
    end function

    integer(c_int) function neardag_memory(scope, memory) bind(c, name="neardag_memory")
      import
      type(c_ptr), value :: scope
      type(neardag_memory_use), intent(out) :: memory
    end function

    integer(c_int) function neardag_throttle(scope, bytes) bind(c, name="neardag_throttle")
      import
      type(c_ptr), value :: scope
      integer(c_int64_t), value :: bytes
    end function

    integer(c_int) function neardag_limit_blas_threads(scope) bind(c, name="neardag_limit_blas_threads")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_keep(scope, pointer, cleanup) bind(c, name="neardag_keep")
      import
      type(c_ptr), value :: scope, pointer
      type(c_funptr), value :: cleanup
    end function

    integer(c_int) function neardag_section_begin(scope, priority) bind(c, name="neardag_section_begin")
      import
      type(c_ptr), value :: scope
      integer(c_int64_t), value :: priority
    end function

    integer(c_int) function neardag_section_end(scope, section) bind(c, name="neardag_section_end")
      import
      type(c_ptr), value :: scope
      type(neardag_section), intent(out) :: section
    end function

    integer(c_int) function neardag_section_wait(scope, section) bind(c, name="neardag_section_wait")
      import
      type(c_ptr), value :: scope
      type(neardag_section), value :: section
    end function

    integer(c_int) function neardag_section_is_finished(scope, section, answer) &
        bind(c, name="neardag_section_is_finished")
      import
      type(c_ptr), value :: scope
      type(neardag_section), value :: section
      integer(c_int), intent(out) :: answer
    end function

    integer(c_int) function neardag_recover(scope, data) bind(c, name="neardag_recover")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
    end function

    integer(c_int) function neardag_stage_begin(scope) bind(c, name="neardag_stage_begin")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_stage_end(scope) bind(c, name="neardag_stage_end")
      import
      type(c_ptr), value :: scope
    end function

    integer(c_int) function neardag_create_with(setup, runtime) bind(c, name="neardag_create_with")
      import
      type(neardag_setup), intent(in) :: setup
      type(c_ptr), intent(out) :: runtime
    end function

    integer(c_int) function neardag_collect_arrays(scope, name, owner, shape, context, collection) &
        bind(c, name="neardag_collect_arrays")
      import
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in) :: name(*)
      type(c_funptr), value :: owner, shape
      type(c_ptr), value :: context
      type(neardag_collection), intent(out) :: collection
    end function

    integer(c_int) function neardag_collect_objects(scope, name, owner, of_type, context, collection) &
        bind(c, name="neardag_collect_objects")
      import
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in) :: name(*)
      type(c_funptr), value :: owner
      type(neardag_object_type), intent(in) :: of_type
      type(c_ptr), value :: context
      type(neardag_collection), intent(out) :: collection
    end function

    integer(c_int) function neardag_scratch_on(scope, rank, bytes, data) bind(c, name="neardag_scratch_on")
      import
      type(c_ptr), value :: scope
      integer(c_int), value :: rank
      integer(c_size_t), value :: bytes
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_own_on(scope, rank, of_type, data) bind(c, name="neardag_own_on")
      import
      type(c_ptr), value :: scope
      integer(c_int), value :: rank
      type(neardag_object_type), intent(in) :: of_type
      type(neardag_data), intent(out) :: data
    end function

    integer(c_int) function neardag_split_at(scope, data, first_bytes, parts) bind(c, name="neardag_split_at")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_size_t), value :: first_bytes
      type(neardag_data), intent(inout) :: parts(*)
    end function

    integer(c_int) function neardag_split_matrix(scope, data, rows, cols, parts, count) &
        bind(c, name="neardag_split_matrix")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_size_t), value :: rows, cols
      type(neardag_data), intent(inout) :: parts(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function neardag_split_array(scope, data, block, parts, count) bind(c, name="neardag_split_array")
      import
      type(c_ptr), value :: scope
      type(neardag_data), value :: data
      integer(c_size_t), intent(in) :: block(*)
      type(neardag_data), intent(inout) :: parts(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function neardag_restart_trace(runtime) bind(c, name="neardag_restart_trace")
      import
      type(c_ptr), value :: runtime
    end function

    integer(c_int) function neardag_finish_trace(runtime) bind(c, name="neardag_finish_trace")
      import
      type(c_ptr), value :: runtime
    end function

    type(c_ptr) function neardag_error_line() bind(c, name="neardag_error_line")
      import
    end function

    integer(c_int) function neardag_submit_at(scope, task, file, line) bind(c, name="neardag_submit_at")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      character(kind=c_char), intent(in) :: file(*)
      integer(c_int), value :: line
    end function

    integer(c_int) function neardag_concerns(scope, task, answer) bind(c, name="neardag_concerns")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      integer(c_int), intent(out) :: answer
    end function

    type(neardag_array) function neardag_array_of(task, index) bind(c, name="neardag_array_of")
      import
      type(neardag_call), intent(in) :: task
      integer(c_size_t), value :: index
    end function

    type(neardag_matrix_view) function neardag_matrix_of(task, index) bind(c, name="neardag_matrix_of")
      import
      type(neardag_call), intent(in) :: task
      integer(c_size_t), value :: index
    end function

    integer(c_int) function neardag_submit_polled(scope, task, runner, abandon) bind(c, name="neardag_submit_polled")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      integer(c_int), value :: runner
      type(c_funptr), value :: abandon
    end function

    integer(c_int) function neardag_submit_deferred(scope, task, runner, abandon) &
        bind(c, name="neardag_submit_deferred")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      integer(c_int), value :: runner
      type(c_funptr), value :: abandon
    end function

    integer(c_int) function neardag_completer_of(task, completer) bind(c, name="neardag_completer_of")
      import
      type(neardag_call), intent(in) :: task
      type(neardag_completer), intent(out) :: completer
    end function

    integer(c_int) function neardag_complete(completer, failure) bind(c, name="neardag_complete")
      import
      type(neardag_completer), value :: completer
      type(c_ptr), value :: failure
    end function

    integer(c_int) function neardag_submit_device(scope, task, device) bind(c, name="neardag_submit_device")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      type(neardag_device_task), intent(in) :: device
    end function

    integer(c_int) function neardag_queue_of(task, queue) bind(c, name="neardag_queue_of")
      import
      type(neardag_call), intent(in) :: task
      type(neardag_queue), intent(out) :: queue
    end function

    integer(c_int) function neardag_launch_kernel(task, kernel) bind(c, name="neardag_launch_kernel")
      import
      type(neardag_call), intent(in) :: task
      type(neardag_kernel), intent(in) :: kernel
    end function

    integer(c_int) function neardag_expand(scope, task) bind(c, name="neardag_expand")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
    end function

    type(c_ptr) function neardag_scope_of(task) bind(c, name="neardag_scope_of")
      import
      type(neardag_call), intent(in) :: task
    end function

    type(neardag_data) function neardag_data_of(task, index) bind(c, name="neardag_data_of")
      import
      type(neardag_call), intent(in) :: task
      integer(c_size_t), value :: index
    end function

    integer(c_int) function neardag_make_grid(scope, members, dimensions, shape, grid) &
        bind(c, name="neardag_make_grid")
      import
      type(c_ptr), value :: scope
      type(neardag_data), intent(in) :: members(*)
      integer(c_size_t), value :: dimensions
      integer(c_size_t), intent(in) :: shape(*)
      type(neardag_grid), intent(out) :: grid
    end function

    integer(c_int) function neardag_discard_grid(scope, grid) bind(c, name="neardag_discard_grid")
      import
      type(c_ptr), value :: scope
      type(neardag_grid), value :: grid
    end function

    integer(c_int) function neardag_launch(scope, task, domain, projections, count) bind(c, name="neardag_launch")
      import
      type(c_ptr), value :: scope
      type(neardag_task), intent(in) :: task
      type(neardag_domain), intent(in) :: domain
      type(neardag_projection), intent(in) :: projections(*)
      integer(c_size_t), value :: count
    end function

    integer(c_int) function neardag_worker() bind(c, name="neardag_worker")
      import
    end function

    integer(c_int) function neardag_worker_zone() bind(c, name="neardag_worker_zone")
      import
    end function

    integer(c_int) function neardag_max_workers(runtime, count) bind(c, name="neardag_max_workers")
      import
      type(c_ptr), value :: runtime
      integer(c_int), intent(out) :: count
    end function

    integer(c_int) function neardag_with_worker_scratch(bytes, work, context) &
        bind(c, name="neardag_with_worker_scratch")
      import
      integer(c_size_t), value :: bytes
      type(c_funptr), value :: work
      type(c_ptr), value :: context
    end function

    integer(c_int) function neardag_for_each(runtime, count, chunk, body, context) bind(c, name="neardag_for_each")
      import
      type(c_ptr), value :: runtime
      integer(c_size_t), value :: count, chunk
      type(c_funptr), value :: body
      type(c_ptr), value :: context
    end function

    type(c_ptr) function neardag_message() bind(c, name="neardag_message")
      import
    end function

    integer(c_size_t) function neardag_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

  ! An array or a section of up to three dimensions, such as a(i:j, k:l), for neardag_lend_array and its like.
  interface neardag_block
    module procedure block_real32_1, block_real32_2, block_real32_3, &
      block_real64_1, block_real64_2, block_real64_3, &
      block_complex32_1, block_complex32_2, block_complex32_3, &
      block_complex64_1, block_complex64_2, block_complex64_3, &
      block_int32_1, block_int32_2, block_int32_3, &
      block_int64_1, block_int64_2, block_int64_3
  end interface

  ! In a body: points a pointer of the datum's type and rank to an access, counted from one. Its bounds start at one.
  interface neardag_point_to
    module procedure point_real32_1, point_real32_2, point_real32_3, &
      point_real64_1, point_real64_2, point_real64_3, &
      point_complex32_1, point_complex32_2, point_complex32_3, &
      point_complex64_1, point_complex64_2, point_complex64_3, &
      point_int32_1, point_int32_2, point_int32_3, &
      point_int64_1, point_int64_2, point_int64_3
  end interface

  private :: described, enclosing, refuse_component, &
      last_real32, last_real64, last_complex32, last_complex64, last_int32, last_int64, &
      block_real32_1, block_real32_2, block_real32_3, &
      block_real64_1, block_real64_2, block_real64_3, &
      block_complex32_1, block_complex32_2, block_complex32_3, &
      block_complex64_1, block_complex64_2, block_complex64_3, &
      block_int32_1, block_int32_2, block_int32_3, &
      block_int64_1, block_int64_2, block_int64_3, &
      point_real32_1, point_real32_2, point_real32_3, &
      point_real64_1, point_real64_2, point_real64_3, &
      point_complex32_1, point_complex32_2, point_complex32_3, &
      point_complex64_1, point_complex64_2, point_complex64_3, &
      point_int32_1, point_int32_2, point_int32_3, &
      point_int64_1, point_int64_2, point_int64_3

contains

  ! The cause of this thread's last error.
  recursive function neardag_error() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(neardag_message(), letters, [neardag_strlen(neardag_message())])
    allocate(character(len=size(letters)) :: message)
    if (size(letters) > 0) message = transfer(letters, message)
  end function

  ! Submits a task, as neardag_submit does. The name needs no c_null_char, and `integers` are copied.
  recursive integer(c_int) function neardag_spawn(scope, body, accesses, name, priority, integers) result(status)
    type(c_ptr), intent(in) :: scope
    procedure(neardag_body) :: body
    type(neardag_access), intent(in) :: accesses(:)
    character(len=*), intent(in), optional :: name
    integer, intent(in), optional :: priority, integers(:)
    type(neardag_access), target :: list(size(accesses) + 1)
    character(kind=c_char), allocatable, target :: letters(:)
    integer(c_int), allocatable, target :: words(:)
    type(neardag_task) :: task
    list(:size(accesses)) = accesses
    task = neardag_task(c_funloc(body), c_loc(list), size(accesses, kind=c_size_t))
    if (present(priority)) task%priority = priority
    if (present(name)) then
      letters = transfer(trim(name) // c_null_char, [c_null_char])
      task%name = c_loc(letters)
    end if
    if (present(integers)) then
      words = int([size(integers), integers], c_int)
      task%argument = c_loc(words)
      task%argument_bytes = size(words, kind=c_size_t) * c_sizeof(words(1))
    end if
    status = neardag_submit(scope, task)
  end function

  ! In a body: one of the `integers` of neardag_spawn, counted from one.
  recursive integer function neardag_integer(task, number)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int), pointer :: words(:)
    if (.not. c_associated(task%argument)) error stop "neardag_integer: the task was given no integers"
    call c_f_pointer(task%argument, words, [1])
    if (number < 1 .or. number > words(1)) error stop "neardag_integer: the task has no such integer"
    call c_f_pointer(task%argument, words, [number + 1])
    neardag_integer = words(number + 1)
  end function

  ! In a body: the datum of an access, counted from one.
  recursive type(neardag_view) function neardag_view_of(task, number) result(view)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    type(neardag_view), pointer :: views(:)
    if (number < 1 .or. number > task%count) error stop "neardag_view_of: the task has no such access"
    call c_f_pointer(task%views, views, [task%count])
    view = views(number)
  end function

  ! In a body: the datum of an access, counted from one, as an array of doubles.
  recursive function neardag_doubles(task, number) result(values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_double), pointer :: values(:)
    type(neardag_view) :: view
    type(neardag_array) :: array
    view = neardag_view_of(task, number)
    ! A call that the program has made itself, to run a body with no scope, has views but no shapes.
    if (view%bytes > 0 .and. c_associated(task%context)) then
      array = neardag_array_of(task, int(number - 1, c_size_t))
      if (1 + sum((array%extents - 1) * array%strides) /= product(array%extents)) &
        error stop "neardag_doubles: the datum has gaps; use neardag_point_to"
    end if
    call c_f_pointer(view%data, values, [view%bytes / c_sizeof(0.0_c_double)])
  end function

  ! In a body of neardag_launch: one of the point's coordinates, as the domain has them. Axes are counted from one.
  recursive integer function neardag_coordinate(task, axis)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: axis
    integer(c_size_t), pointer :: point(:)
    if (.not. c_associated(task%point)) error stop "neardag_coordinate: the task is no point of a launch"
    if (axis < 1 .or. axis > 3) error stop "neardag_coordinate: there is no such axis"
    call c_f_pointer(task%point, point, [3])
    neardag_coordinate = int(point(axis))
  end function

  ! An array of `extents`. `places` are those of its first element, and then of the last along each dimension.
  recursive type(neardag_array) function described(element_bits, extents, places) result(array)
    integer, intent(in) :: element_bits
    integer(c_size_t), intent(in) :: extents(:)
    type(c_ptr), intent(in), optional :: places(0:)
    integer(c_intptr_t) :: stride
    integer :: axis
    array%element_bytes = element_bits / 8
    array%extents(:size(extents)) = extents
    if (.not. present(places)) return
    array%data = places(0)
    do axis = 1, size(extents)
      if (extents(axis) == 1) cycle
      stride = (transfer(places(axis), stride) - transfer(places(0), stride)) / (extents(axis) - 1)
      ! The library refuses a stride of zero, so one that is no whole number of elements is left at that.
      if (mod(stride, array%element_bytes) == 0) array%strides(axis) = stride / array%element_bytes
    end do
  end function

  ! A contiguous array of `sizes` at `first`, whose section 1:last:step is the datum of an access.
  ! That is empty for an absent neighbour.
  recursive subroutine enclosing(task, number, element_bits, first, sizes, last, step)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number, element_bits
    type(c_ptr), intent(out) :: first
    integer(c_size_t), intent(out) :: sizes(:), last(:), step(:)
    complex(c_double_complex), target, save :: nothing
    type(neardag_array) :: array
    integer(c_size_t) :: units(3), a, b, rest
    integer :: rank, axis
    if (number < 1 .or. number > task%count) error stop "neardag_point_to: the task has no such access"
    rank = size(sizes)
    array = neardag_array_of(task, int(number - 1, c_size_t))
    first = c_loc(nothing)
    sizes = 0
    last = 0
    step = 1
    if (array%element_bytes == 0) return
    if (array%element_bytes == 1 .and. all(array%extents(2:) == 1) .and. rank == 1) then
      ! The datum is bytes with no shape.
      array%extents(1) = array%extents(1) / (element_bits / 8)
    else if (array%element_bytes * 8 /= element_bits .or. any(array%extents(rank + 1:) /= 1)) then
      error stop "neardag_point_to: the datum has another type or more dimensions than the pointer"
    end if
    if (any(array%extents == 0)) then
      sizes = array%extents(:rank)
      last = sizes
      return
    end if

    ! A dimension with one element leads nowhere, so it may have the stride of the next, or the span of all before it.
    if (array%extents(rank) == 1) array%strides(rank) = 1 + sum((array%extents - 1) * array%strides)
    do axis = rank - 1, 2, -1
      if (array%extents(axis) == 1) array%strides(axis) = array%strides(axis + 1)
    end do
    if (rank == 3 .and. array%extents(3) == 1) array%strides(3) = array%strides(2) * array%extents(2)
    ! `units` are the enclosing array's own strides.
    units = [1_c_size_t, array%strides(2:)]
    if (rank == 3) then
      a = units(2)
      b = units(3)
      do while (b /= 0)
        rest = mod(a, b)
        a = b
        b = rest
      end do
      units(2) = a
    end if
    first = array%data
    step = max(array%strides(:rank) / units(:rank), 1_c_size_t)
    last = (array%extents(:rank) - 1) * step + 1
    sizes(:rank - 1) = units(2:rank) / units(:rank - 1)
    sizes(rank) = last(rank)
    if (any(last > sizes)) error stop "neardag_point_to: no section has this datum's strides; use neardag_array_of"
  end subroutine

  ! gfortran passes a section of components, such as p(:)%y, for a pointer as if it were of the first component. It then
  ! finds the last element in one place through that pointer, and in another through an array of assumed shape.
  recursive subroutine refuse_component(by_shape, by_pointer)
    type(c_ptr), intent(in) :: by_shape, by_pointer
    if (.not. c_associated(by_shape, by_pointer)) &
      error stop "neardag_block: a section of components, such as p(:)%y, cannot be lent; fill a neardag_array for it"
  end subroutine

  recursive type(c_ptr) function last_real32(line)
    real(c_float), target, intent(in) :: line(:)
    last_real32 = c_loc(line(size(line, kind=c_size_t)))
  end function

  recursive type(c_ptr) function last_real64(line)
    real(c_double), target, intent(in) :: line(:)
    last_real64 = c_loc(line(size(line, kind=c_size_t)))
  end function

  recursive type(c_ptr) function last_complex32(line)
    complex(c_float_complex), target, intent(in) :: line(:)
    last_complex32 = c_loc(line(size(line, kind=c_size_t)))
  end function

  recursive type(c_ptr) function last_complex64(line)
    complex(c_double_complex), target, intent(in) :: line(:)
    last_complex64 = c_loc(line(size(line, kind=c_size_t)))
  end function

  recursive type(c_ptr) function last_int32(line)
    integer(c_int32_t), target, intent(in) :: line(:)
    last_int32 = c_loc(line(size(line, kind=c_size_t)))
  end function

  recursive type(c_ptr) function last_int64(line)
    integer(c_int64_t), target, intent(in) :: line(:)
    last_int64 = c_loc(line(size(line, kind=c_size_t)))
  end function

  ! The forms of neardag_block and neardag_point_to differ only in their type and rank. An array that is passed for
  ! a pointer is never copied, and must be a target.

  recursive type(neardag_array) function block_real32_1(a) result(array)
    real(c_float), pointer, intent(in) :: a(:)
    real(c_float), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_real32(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_real32_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_float), pointer, intent(out) :: values(:)
    real(c_float), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_real32_2(a) result(array)
    real(c_float), pointer, intent(in) :: a(:, :)
    real(c_float), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_real32(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_real32(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_real32_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_float), pointer, intent(out) :: values(:, :)
    real(c_float), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_real32_3(a) result(array)
    real(c_float), pointer, intent(in) :: a(:, :, :)
    real(c_float), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_real32(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_real32(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_real32(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_real32_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_float), pointer, intent(out) :: values(:, :, :)
    real(c_float), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine

  recursive type(neardag_array) function block_real64_1(a) result(array)
    real(c_double), pointer, intent(in) :: a(:)
    real(c_double), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_real64(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_real64_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_double), pointer, intent(out) :: values(:)
    real(c_double), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_real64_2(a) result(array)
    real(c_double), pointer, intent(in) :: a(:, :)
    real(c_double), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_real64(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_real64(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_real64_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_double), pointer, intent(out) :: values(:, :)
    real(c_double), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_real64_3(a) result(array)
    real(c_double), pointer, intent(in) :: a(:, :, :)
    real(c_double), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_real64(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_real64(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_real64(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_real64_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_double), pointer, intent(out) :: values(:, :, :)
    real(c_double), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine

  recursive type(neardag_array) function block_complex32_1(a) result(array)
    complex(c_float_complex), pointer, intent(in) :: a(:)
    complex(c_float_complex), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_complex32(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_complex32_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_float_complex), pointer, intent(out) :: values(:)
    complex(c_float_complex), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_complex32_2(a) result(array)
    complex(c_float_complex), pointer, intent(in) :: a(:, :)
    complex(c_float_complex), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_complex32(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_complex32(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_complex32_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_float_complex), pointer, intent(out) :: values(:, :)
    complex(c_float_complex), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_complex32_3(a) result(array)
    complex(c_float_complex), pointer, intent(in) :: a(:, :, :)
    complex(c_float_complex), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_complex32(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_complex32(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_complex32(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_complex32_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_float_complex), pointer, intent(out) :: values(:, :, :)
    complex(c_float_complex), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine

  recursive type(neardag_array) function block_complex64_1(a) result(array)
    complex(c_double_complex), pointer, intent(in) :: a(:)
    complex(c_double_complex), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_complex64(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_complex64_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_double_complex), pointer, intent(out) :: values(:)
    complex(c_double_complex), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_complex64_2(a) result(array)
    complex(c_double_complex), pointer, intent(in) :: a(:, :)
    complex(c_double_complex), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_complex64(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_complex64(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_complex64_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_double_complex), pointer, intent(out) :: values(:, :)
    complex(c_double_complex), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_complex64_3(a) result(array)
    complex(c_double_complex), pointer, intent(in) :: a(:, :, :)
    complex(c_double_complex), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_complex64(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_complex64(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_complex64(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_complex64_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    complex(c_double_complex), pointer, intent(out) :: values(:, :, :)
    complex(c_double_complex), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine

  recursive type(neardag_array) function block_int32_1(a) result(array)
    integer(c_int32_t), pointer, intent(in) :: a(:)
    integer(c_int32_t), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_int32(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_int32_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int32_t), pointer, intent(out) :: values(:)
    integer(c_int32_t), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_int32_2(a) result(array)
    integer(c_int32_t), pointer, intent(in) :: a(:, :)
    integer(c_int32_t), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_int32(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_int32(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_int32_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int32_t), pointer, intent(out) :: values(:, :)
    integer(c_int32_t), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_int32_3(a) result(array)
    integer(c_int32_t), pointer, intent(in) :: a(:, :, :)
    integer(c_int32_t), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_int32(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_int32(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_int32(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_int32_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int32_t), pointer, intent(out) :: values(:, :, :)
    integer(c_int32_t), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine

  recursive type(neardag_array) function block_int64_1(a) result(array)
    integer(c_int64_t), pointer, intent(in) :: a(:)
    integer(c_int64_t), pointer :: b(:)
    integer(c_size_t) :: last(1)
    b(1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1)), c_loc(b(last(1)))])
    if (all(last > 0)) call refuse_component(last_int64(b(:)), c_loc(b(last(1))))
  end function

  recursive subroutine point_int64_1(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int64_t), pointer, intent(out) :: values(:)
    integer(c_int64_t), pointer :: whole(:)
    integer(c_size_t) :: sizes(1), last(1), step(1)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1))
  end subroutine

  recursive type(neardag_array) function block_int64_2(a) result(array)
    integer(c_int64_t), pointer, intent(in) :: a(:, :)
    integer(c_int64_t), pointer :: b(:, :)
    integer(c_size_t) :: last(2)
    b(1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1)), c_loc(b(last(1), 1)), c_loc(b(1, last(2)))])
    if (all(last > 0)) call refuse_component(last_int64(b(:, 1)), c_loc(b(last(1), 1)))
    if (all(last > 0)) call refuse_component(last_int64(b(1, :)), c_loc(b(1, last(2))))
  end function

  recursive subroutine point_int64_2(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int64_t), pointer, intent(out) :: values(:, :)
    integer(c_int64_t), pointer :: whole(:, :)
    integer(c_size_t) :: sizes(2), last(2), step(2)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2))
  end subroutine

  recursive type(neardag_array) function block_int64_3(a) result(array)
    integer(c_int64_t), pointer, intent(in) :: a(:, :, :)
    integer(c_int64_t), pointer :: b(:, :, :)
    integer(c_size_t) :: last(3)
    b(1:, 1:, 1:) => a
    last = shape(b, c_size_t)
    array = described(storage_size(b), last)
    if (all(last > 0)) array = described(storage_size(b), last, &
      [c_loc(b(1, 1, 1)), c_loc(b(last(1), 1, 1)), c_loc(b(1, last(2), 1)), c_loc(b(1, 1, last(3)))])
    if (all(last > 0)) call refuse_component(last_int64(b(:, 1, 1)), c_loc(b(last(1), 1, 1)))
    if (all(last > 0)) call refuse_component(last_int64(b(1, :, 1)), c_loc(b(1, last(2), 1)))
    if (all(last > 0)) call refuse_component(last_int64(b(1, 1, :)), c_loc(b(1, 1, last(3))))
  end function

  recursive subroutine point_int64_3(task, number, values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    integer(c_int64_t), pointer, intent(out) :: values(:, :, :)
    integer(c_int64_t), pointer :: whole(:, :, :)
    integer(c_size_t) :: sizes(3), last(3), step(3)
    type(c_ptr) :: first
    call enclosing(task, number, storage_size(whole), first, sizes, last, step)
    call c_f_pointer(first, whole, sizes)
    values => whole(1:last(1):step(1), 1:last(2):step(2), 1:last(3):step(3))
  end subroutine
end module
