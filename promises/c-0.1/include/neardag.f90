! The Fortran 2008 interface of neardag. docs/c.md is its guide, and neardag.h describes each call.
! Compile this file with your program, since a compiled module suits only one compiler.
!
! A string that goes to a call must end in c_null_char. Memory is given with c_loc, so it must be
! contiguous and have the target attribute. A callback must be bind(c) and recursive.
module neardag
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int), parameter :: NEARDAG_OK = 0, NEARDAG_MISUSE = 1, NEARDAG_CONFIG = 2, NEARDAG_FAILED = 3, &
    NEARDAG_CANCELLED = 4, NEARDAG_NO_MEMORY = 5, NEARDAG_RANK = 6, NEARDAG_MISMATCH = 7, NEARDAG_MATRIX = 8, &
    NEARDAG_OTHER = 9
  integer(c_int), parameter :: NEARDAG_READ = 1, NEARDAG_WRITE = 2, NEARDAG_COMMUTE = 3, NEARDAG_REDUCE = 4
  integer(c_int), parameter :: NEARDAG_ANYWHERE = 0, NEARDAG_NEAR_ZONE = 1, NEARDAG_ON_ZONE = 2, NEARDAG_ON_RANK = 3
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

    type(c_ptr) function neardag_message() bind(c, name="neardag_message")
      import
    end function

    integer(c_size_t) function neardag_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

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

  ! The same as an array of doubles.
  recursive function neardag_doubles(task, number) result(values)
    type(neardag_call), intent(in) :: task
    integer, intent(in) :: number
    real(c_double), pointer :: values(:)
    type(neardag_view) :: view
    view = neardag_view_of(task, number)
    call c_f_pointer(view%data, values, [view%bytes / c_sizeof(0.0_c_double)])
  end function
end module
