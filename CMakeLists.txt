cmake_minimum_required(VERSION 3.20)
project(gemm_ladder LANGUAGES CXX)
find_package(Python REQUIRED COMPONENTS Interpreter)

# Gathers Kompute's source and the Vulkan and fmt headers, fetching what the system lacks.
set(DEPS ${CMAKE_BINARY_DIR}/deps)
execute_process(
  COMMAND ${Python_EXECUTABLE} -B -m harness.system.toolchain ${DEPS}
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  COMMAND_ERROR_IS_FATAL ANY)

set(KOMPUTE ${DEPS}/kompute/src)
set(KOMPUTE_CORE ${KOMPUTE}/Sequence.cpp ${KOMPUTE}/Tensor.cpp)
file(GLOB BRIDGE harness/runtime/native/*.cpp)

add_library(bridge MODULE ${KOMPUTE_CORE} ${BRIDGE})
# One translation unit: vulkan.hpp takes longer to parse than all the rest to compile.
set_target_properties(bridge PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0 PREFIX lib SUFFIX .so)
target_compile_options(bridge PRIVATE "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O1;-Wno-unused-result>")
target_include_directories(bridge SYSTEM PRIVATE ${KOMPUTE}/include ${DEPS}/include)
target_compile_definitions(bridge PRIVATE
  FMT_HEADER_ONLY
  KOMPUTE_OPT_LOG_LEVEL_DISABLED=1
  VK_NO_PROTOTYPES
  VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL=0
  VULKAN_HPP_DISPATCH_LOADER_DYNAMIC=1)

install(TARGETS bridge DESTINATION harness/runtime/native)
install(FILES ${DEPS}/kompute/LICENSE DESTINATION harness/runtime/native RENAME KOMPUTE_LICENSE)
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY kernels cpu course DESTINATION harness/data)
  file(GLOB TUNINGS RELATIVE ${CMAKE_SOURCE_DIR} results/*/tunings)
  foreach(FOLDER ${TUNINGS})
    install(DIRECTORY ${FOLDER}/ DESTINATION harness/data/${FOLDER})
  endforeach()
endif()
