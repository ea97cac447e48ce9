# A user's project. The test adds its programs and subprojects/tutti.wrap.
project('outside', 'cpp', default_options: ['cpp_std=c++20', 'werror=true'])

packages = {'tour': 'tutti', 'core': 'tutti-core'}
if dependency('boost', version: '>=1.81', required: false).found()
  packages += {'boost_tour': 'tutti-boost'}
endif
foreach name, package : packages
  program = executable(name, name + '.cpp', dependencies: dependency(package, version: '>=0.1'))
  test(name, find_program('tutti'), args: ['run', '-n', '3', program], timeout: 120)
endforeach
