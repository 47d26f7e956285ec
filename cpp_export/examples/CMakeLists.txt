# A project of its own, which uses the installed runtime.
cmake_minimum_required(VERSION 3.18)
project(forces LANGUAGES C)
find_package(grace REQUIRED)
add_executable(forces forces.c)
target_link_libraries(forces grace::grace)
