# A user's project. The test adds tour.cpp and subprojects/tutti.wrap.
project('outside', 'cpp', default_options: ['cpp_std=c++20', 'werror=true'])

tour = executable('tour', 'tour.cpp', dependencies: dependency('tutti', version: '>=0.1'))
test('tour', find_program('tutti'), args: ['run', '-n', '3', tour], timeout: 120)
