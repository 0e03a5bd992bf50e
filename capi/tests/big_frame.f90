! A task with a local array of 24 MB, of which it uses only the start, and so reaches over any narrow guard.
! Its one argument is the runtime's options.
module big
  use neardag
  implicit none
  real(c_double), target :: total(1) = 0
contains
  recursive integer(c_int) function body(task) bind(c)
    type(neardag_call), intent(in) :: task
    real(c_double), volatile :: work(3000000)
    real(c_double), pointer :: out(:)
    work(1:1000) = 1
    out => neardag_doubles(task, 1)
    out = sum(work(1:1000))
    body = 0
  end function

  recursive integer(c_int) function submit(scope, memory) bind(c)
    type(c_ptr), value :: scope, memory
    type(neardag_data) :: out
    submit = neardag_lend(scope, memory, 8_c_size_t, out)
    submit = neardag_spawn(scope, body, [neardag_access(out, NEARDAG_WRITE)], name="kernel")
  end function
end module

program main
  use big
  implicit none
  type(c_ptr) :: rt
  character(100) :: options
  real(c_double), allocatable, volatile :: neighbour(:)
  call get_command_argument(1, options)
  if (neardag_create(trim(options) // c_null_char, rt) /= NEARDAG_OK) error stop
  allocate (neighbour(4000000), source=0.0_c_double)
  ! Gives the pool thread time to make way for the opener.
  if (neardag_run(rt, c_funloc(pause), c_null_ptr) /= NEARDAG_OK) error stop
  if (neardag_run(rt, c_funloc(submit), c_loc(total)) /= NEARDAG_OK) error stop
  print '(i0, 1x, i0)', nint(total), count(neighbour /= 0)
contains
  integer(c_int) function pause(scope, unused) bind(c)
    type(c_ptr), value :: scope, unused
    call sleep(1)
    pause = 0
  end function
end program
