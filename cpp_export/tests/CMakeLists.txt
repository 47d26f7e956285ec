set(SAMPLE ${PROJECT_SOURCE_DIR}/../tests/formats/two_layers.v1.grace)

add_executable(c_interface_test c_interface_test.c)
target_link_libraries(c_interface_test grace m)
add_test(NAME c_interface COMMAND c_interface_test ${SAMPLE})

add_executable(damaged_file_test damaged_file_test.cpp ${GRACE_OBJECTS})
target_include_directories(damaged_file_test PRIVATE ../include ../runtime)
target_link_libraries(damaged_file_test Threads::Threads)
add_test(NAME damaged_file COMMAND damaged_file_test ${SAMPLE})

add_executable(grades_test grades_test.c)
target_link_libraries(grades_test grace)
add_test(NAME grades COMMAND grades_test ${PROJECT_SOURCE_DIR}/../tests/formats/grades.v2.grace)

add_executable(threads_test threads_test.cpp)
target_link_libraries(threads_test grace Threads::Threads)
add_test(NAME threads COMMAND threads_test ${SAMPLE})

add_executable(evaluate evaluate.c)
target_link_libraries(evaluate grace)
