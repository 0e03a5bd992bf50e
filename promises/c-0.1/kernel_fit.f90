! Fills a matrix with a task for each panel of columns, and then solves with it.
!   gfortran $(pkg-config --variable=fortran_module neardag) kernel_fit.f90 $(pkg-config --libs neardag)
module fit
  use, intrinsic :: iso_c_binding
  use neardag
  implicit none
  integer, parameter :: n = 300, width = 50
  real(c_double), target :: a(n, n)

contains

  pure real(c_double) function covariance(i, j)
    integer, intent(in) :: i, j
    covariance = exp(-abs(i - j) / 10.0_c_double)
  end function

  recursive integer(c_int) function fill(task) bind(c)
    type(neardag_call), intent(in) :: task
    real(c_double), pointer :: panel(:, :)
    integer :: i, j, before
    before = neardag_integer(task, 1)
    panel(1:n, 1:width) => neardag_doubles(task, 1)
    do concurrent (i = 1:n, j = 1:width)
      panel(i, j) = covariance(i, before + j)
    end do
    fill = 0
  end function

  recursive integer(c_int) function submit(scope, context) bind(c) result(status)
    type(c_ptr), value :: scope, context
    type(neardag_data) :: whole, panels(n / width)
    integer :: k
    status = neardag_lend(scope, context, c_sizeof(a), whole)
    status = neardag_split(scope, whole, n * width * c_sizeof(a(1, 1)), panels, size(panels, kind=c_size_t))
    do k = 1, size(panels)
      status = neardag_spawn(scope, fill, [neardag_access(panels(k), NEARDAG_WRITE)], "fill", integers=[(k - 1) * width])
    end do
  end function
end module

program kernel_fit
  use fit
  implicit none
  type(c_ptr) :: rt
  type(neardag_solution) :: solution
  real(c_double), target :: x(n)
  real(c_double) :: wanted(n)
  integer(c_size_t), parameter :: order = n
  integer :: i, j

  wanted = [(sin(i / 20.0_c_double), i = 1, n)]
  x = [(sum([(covariance(i, j), j = 1, n)] * wanted), i = 1, n)]
  call check(neardag_create(c_null_char, rt))
  call check(neardag_run(rt, c_funloc(submit), c_loc(a)))
  call check(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_CHOLESKY, order, order, 1_c_size_t, c_loc(a), order, &
                           c_loc(x), order, solution))
  call check(neardag_destroy(rt))
  print '(a, es8.1)', "the largest error is ", maxval(abs(x - wanted))
  if (maxval(abs(x - wanted)) > 1e-9_c_double) error stop

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status == NEARDAG_OK) return
    print '(a)', neardag_error()
    error stop
  end subroutine
end program
