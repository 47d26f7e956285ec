set(SAMPLES ${PROJECT_SOURCE_DIR}/../tests/formats)
set(SAMPLE ${SAMPLES}/two_layers.v1.grace)
set(WITH_GRADES ${SAMPLES}/grades.v2.grace)

add_executable(c_interface_test c_interface_test.c)
target_link_libraries(c_interface_test grace m)
add_test(NAME c_interface COMMAND c_interface_test ${SAMPLE})

add_library(damage STATIC damage.cpp draft.cpp ${GRACE_OBJECTS})
target_include_directories(damage PUBLIC ../include PRIVATE ../runtime)
target_link_libraries(damage Threads::Threads ${CMAKE_DL_LIBS})

add_executable(damaged_file_test damaged_file_test.cpp)
target_link_libraries(damaged_file_test damage)
file(GLOB SEEDS seeds/*.grace)
add_test(NAME damaged_file COMMAND damaged_file_test 250 ${SEEDS})
add_test(NAME damaged_sample COMMAND damaged_file_test 40 ${SAMPLE} ${WITH_GRADES})

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  target_compile_options(damage PRIVATE -fno-sanitize=fuzzer-no-link)  # its coverage is noise
  add_executable(fuzz fuzz.cpp)
  target_link_libraries(fuzz damage -fsanitize=fuzzer)
endif()

add_executable(grades_test grades_test.c)
target_link_libraries(grades_test grace)
add_test(NAME grades COMMAND grades_test ${WITH_GRADES})

add_executable(threads_test threads_test.cpp)
target_link_libraries(threads_test grace Threads::Threads)
add_test(NAME threads COMMAND threads_test ${SAMPLE})

add_executable(moves_test moves_test.cpp)
target_link_libraries(moves_test grace)
add_test(NAME moves COMMAND moves_test ${SAMPLE})

add_executable(cpu_quota_test cpu_quota_test.cpp ../runtime/cpu_count.cpp)
target_include_directories(cpu_quota_test PRIVATE ../runtime)
target_link_libraries(cpu_quota_test grace)
add_test(NAME cpu_quota COMMAND cpu_quota_test)

add_executable(evaluate evaluate.c)
target_link_libraries(evaluate grace)
