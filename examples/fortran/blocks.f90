! Transposes a matrix in place, by tasks on its blocks as they are written: a(i:j, k:l).
module swaps
  use neardag
  implicit none
contains
  recursive integer(c_int) function swap(task) bind(c)
    type(neardag_call), intent(in) :: task
    real(c_double), pointer :: lower(:, :), upper(:, :)
    real(c_double), allocatable :: kept(:, :)
    call neardag_point_to(task, 1, lower)
    call neardag_point_to(task, int(task%count), upper)
    allocate(kept, source=transpose(lower))
    lower = transpose(upper)
    upper = kept
    swap = 0
  end function
end module

program blocks
  use swaps
  implicit none
  integer, parameter :: n = 100, nb = 32, count = 4
  real(c_double), target :: a(n, n)
  real(c_double) :: before(n, n)
  type(neardag_data) :: tiles(count, count)
  type(c_ptr) :: rt, s
  integer :: i, j, top, left, status
  call random_number(a)
  before = a

  if (neardag_create(c_null_char, rt) /= NEARDAG_OK) error stop "neardag cannot start"
  if (neardag_begin(rt, s) /= NEARDAG_OK) error stop "the scope cannot begin"
  do j = 1, count
    do i = 1, count
      top = (i - 1) * nb + 1
      left = (j - 1) * nb + 1
      status = neardag_lend_array(s, neardag_block(a(top:min(i * nb, n), left:min(j * nb, n))), tiles(i, j))
    end do
  end do
  do j = 1, count
    status = neardag_spawn(s, swap, [neardag_access(tiles(j, j), NEARDAG_WRITE)], name="diagonal")
    do i = j + 1, count
      status = neardag_spawn(s, swap, [neardag_access(tiles(i, j), NEARDAG_WRITE), neardag_access(tiles(j, i), NEARDAG_WRITE)])
    end do
  end do
  ! This gives the first failure of any call above, or of any task.
  if (neardag_end(s) /= NEARDAG_OK) print *, neardag_error()
  if (neardag_destroy(rt) /= NEARDAG_OK) error stop "neardag cannot end"
  if (maxval(abs(a - transpose(before))) > 0) error stop "the result is not the transpose"
  print '(a)', "the matrix has been transposed"
end program
