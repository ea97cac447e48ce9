# A user's project. It asks for no C++ standard, since the package does.
cmake_minimum_required(VERSION 3.19)
project(outside CXX)

foreach(other IN ITEMS 0.0 0.1.99 0.2 0.2...1)
  find_package(tutti ${other} QUIET)
  if(tutti_FOUND)
    message(FATAL_ERROR "Tutti ${tutti_VERSION} was taken for ${other}")
  endif()
endforeach()
find_package(tutti 0.1 REQUIRED ${COMPONENTS})

add_library(tour_object OBJECT tour.cpp)
target_link_libraries(tour_object PRIVATE tutti::tutti)

enable_testing()
foreach(kind IN ITEMS tutti static)
  add_executable(tour_${kind} $<TARGET_OBJECTS:tour_object>)
  target_link_libraries(tour_${kind} PRIVATE tutti::${kind})
  add_test(NAME tour_${kind} COMMAND tutti::cli run -n 3 $<TARGET_FILE:tour_${kind}>)
endforeach()

add_executable(core core.cpp)
target_link_libraries(core PRIVATE tutti::core)
add_test(NAME core COMMAND tutti::cli run -n 3 $<TARGET_FILE:core>)

if(HAS_BOOST)
  add_executable(boost_tour boost_tour.cpp)
  target_link_libraries(boost_tour PRIVATE tutti::boost)
  add_test(NAME boost_tour COMMAND tutti::cli run -n 3 $<TARGET_FILE:boost_tour>)
endif()
