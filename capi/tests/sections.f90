! A body that numbers a section gives what numbering it directly does, for sections of each form.
module numbering
  use neardag
  implicit none
contains
  recursive integer(c_int) function number(task) bind(c)
    type(neardag_call), intent(in) :: task
    integer(c_int32_t), pointer :: line(:), plane(:, :), cube(:, :, :)
    integer :: i
    select case (neardag_integer(task, 1))
    case (1)
      call neardag_point_to(task, 1, line)
      line = [(i, i = 1, size(line))]
    case (2)
      call neardag_point_to(task, 1, plane)
      plane = reshape([(i + 100 * size(plane, 1), i = 1, size(plane))], shape(plane))
    case default
      call neardag_point_to(task, 1, cube)
      cube = reshape([(i + 100 * size(cube, 1) + 1000 * size(cube, 2), i = 1, size(cube))], shape(cube))
    end select
    number = 0
  end function

  recursive integer(c_int) function add_neighbour(task) bind(c)
    type(neardag_call), intent(in) :: task
    complex(c_float_complex), pointer :: above(:, :), own(:, :)
    call neardag_point_to(task, 1, above)
    call neardag_point_to(task, 2, own)
    own = cmplx(size(above), neardag_coordinate(task, 1), c_float)
    add_neighbour = 0
  end function

  recursive integer(c_int) function as_doubles(task) bind(c)
    type(neardag_call), intent(in) :: task
    as_doubles = size(neardag_doubles(task, 1))
  end function
end module

program sections
  use numbering
  implicit none
  integer(c_int32_t), target :: a(0:8, -2:4, 5), b(0:8, -2:4, 5)
  complex(c_float_complex), target :: from(7, 3), to(7, 3)
  type(c_ptr) :: rt, s
  type(neardag_data) :: x, tiles(3)
  type(neardag_grid) :: grids(2)
  integer :: i, j, k, step, status
  if (neardag_create("workers=1" // c_null_char, rt) /= NEARDAG_OK) error stop 1
  if (command_argument_count() > 0) call make_a_mistake()
  do step = 1, 3
    do i = 0, 8, 4
      do j = -2, 4, 3
        do k = 0, 5, 2
          call check_cube(a(i:8:step, j:4:4 - step, 1:k), b(i:8:step, j:4:4 - step, 1:k))
          call check_cube(a(:i, :j:step, k + 1:5:step), b(:i, :j:step, k + 1:5:step))
          call check_plane(a(i::step, j, :k), b(i::step, j, :k))
          call check_plane(a(i, :j:step, k + 1:), b(i, :j:step, k + 1:))
          call check_line(a(i, j, :k:step), b(i, j, :k:step))
        end do
      end do
    end do
  end do

  status = neardag_begin(rt, s)
  status = neardag_lend_const_array(s, neardag_block(from(2:6, :)), x)
  status = neardag_split_matrix(s, x, 2_c_size_t, 3_c_size_t, tiles, 3_c_size_t)
  status = neardag_make_grid(s, tiles, 1_c_size_t, [3_c_size_t], grids(1))
  status = neardag_lend_array(s, neardag_block(to(2:6, :)), x)
  status = neardag_split_matrix(s, x, 2_c_size_t, 3_c_size_t, tiles, 3_c_size_t)
  status = neardag_make_grid(s, tiles, 1_c_size_t, [3_c_size_t], grids(2))
  status = neardag_launch(s, neardag_task(c_funloc(add_neighbour)), neardag_domain(1, [3, 0, 0]), &
    [neardag_projection(grids(1), NEARDAG_READ, offset=[-1, 0, 0]), neardag_projection(grids(2), NEARDAG_WRITE)], 2_c_size_t)
  if (neardag_end(s) /= NEARDAG_OK) error stop 2
  if (abs(to(3, 3)) + abs(to(6, 2) - (6, 2)) > 0) error stop 3

  status = neardag_begin(rt, s)
  status = neardag_lend_array(neardag_set_line(s, "here.f90" // c_null_char, 7), neardag_block(a(8:0:-1, :, 1)), x)
  if (neardag_end(s) /= NEARDAG_MISUSE) error stop 4
  if (index(neardag_error(), "stride -1") == 0 .or. index(neardag_error(), "here.f90:7") == 0) error stop 5
  if (neardag_destroy(rt) /= NEARDAG_OK) error stop 6
  call run_a_body_with_no_scope()
  print '(a)', "passed"
contains
  subroutine run_a_body_with_no_scope()
    real(c_double), target :: values(5)
    type(neardag_view), target :: views(1)
    views(1) = neardag_view(c_loc(values), c_sizeof(values))
    if (as_doubles(neardag_call(c_loc(views), 1, c_null_ptr, 0)) /= 5) error stop 9
  end subroutine

  ! Each of these must stop the program.
  subroutine make_a_mistake()
    type point
      real(c_double) :: x, y
    end type
    type(point), target :: points(4, 3)
    real(c_double), target :: matrix(4, 3)
    character(len=10) :: which
    call get_command_argument(1, which)
    status = neardag_begin(rt, s)
    if (which == "component") status = neardag_lend_array(s, neardag_block(points(2:2, 1:3:2)%y), x)
    if (which == "gaps") status = neardag_lend_array(s, neardag_block(matrix(1:2, :)), x)
    status = neardag_spawn(s, as_doubles, [neardag_access(x, NEARDAG_READ)])
    status = neardag_end(s)
  end subroutine

  ! Numbers a block of `a` in a task, which must leave it as `b` is.
  subroutine number_in_a_task(block, rank)
    type(neardag_array), intent(in) :: block
    integer, intent(in) :: rank
    a = 0
    status = neardag_begin(rt, s)
    status = neardag_lend_array(s, block, x)
    status = neardag_spawn(s, number, [neardag_access(x, NEARDAG_WRITE)], integers=[rank])
    if (neardag_end(s) /= NEARDAG_OK) error stop 7
    if (any(a /= b)) error stop 8
  end subroutine

  subroutine check_line(lent, direct)
    integer(c_int32_t), pointer, intent(in) :: lent(:), direct(:)
    integer :: n
    b = 0
    direct = [(n, n = 1, size(direct))]
    call number_in_a_task(neardag_block(lent), 1)
  end subroutine

  subroutine check_plane(lent, direct)
    integer(c_int32_t), pointer, intent(in) :: lent(:, :), direct(:, :)
    integer :: n
    b = 0
    direct = reshape([(n + 100 * size(direct, 1), n = 1, size(direct))], shape(direct))
    call number_in_a_task(neardag_block(lent), 2)
  end subroutine

  subroutine check_cube(lent, direct)
    integer(c_int32_t), pointer, intent(in) :: lent(:, :, :), direct(:, :, :)
    integer :: n
    b = 0
    direct = reshape([(n + 100 * size(direct, 1) + 1000 * size(direct, 2), n = 1, size(direct))], shape(direct))
    call number_in_a_task(neardag_block(lent), 3)
  end subroutine
end program
