// The run-time compiler, which builds device source for the host.
#pragma once

#include "support.hpp"

namespace gpu_double::compiler {

struct Program;

const char* describe(int status);
int version(int* major, int* minor, bool is_hip);
int create(Program** program, const char* source, const char* name, int header_count,
           const char** headers, const char** header_names);
int compile(Program* program, int option_count, const char** options, bool is_hip);
int log_size(Program* program, size_t* size);
int log(Program* program, char* text);
int code_size(Program* program, size_t* size);
int code(Program* program, char* image);
int destroy(Program** program);

}  // namespace gpu_double::compiler

#define GPU_DOUBLE_COMPILER_FACE(prefix, Code, is_hip)                                           \
  namespace gpu_double::compiler {                                                               \
  GPU_DOUBLE_EXPORT const char* prefix##GetErrorString(int status) { return describe(status); }  \
  GPU_DOUBLE_EXPORT int prefix##Version(int* major, int* minor) {                                \
    return version(major, minor, is_hip);                                                        \
  }                                                                                              \
  GPU_DOUBLE_EXPORT int prefix##CreateProgram(Program** p, const char* source, const char* name, \
                                              int count, const char** headers,                   \
                                              const char** names) {                              \
    return create(p, source, name, count, headers, names);                                       \
  }                                                                                              \
  GPU_DOUBLE_EXPORT int prefix##CompileProgram(Program* p, int count, const char** options) {    \
    return compile(p, count, options, is_hip);                                                   \
  }                                                                                              \
  GPU_DOUBLE_EXPORT int prefix##GetProgramLogSize(Program* p, size_t* size) {                    \
    return log_size(p, size);                                                                    \
  }                                                                                              \
  GPU_DOUBLE_EXPORT int prefix##GetProgramLog(Program* p, char* text) { return log(p, text); }   \
  GPU_DOUBLE_EXPORT int prefix##Get##Code##Size(Program* p, size_t* size) {                      \
    return code_size(p, size);                                                                   \
  }                                                                                              \
  GPU_DOUBLE_EXPORT int prefix##Get##Code(Program* p, char* image) { return code(p, image); }    \
  GPU_DOUBLE_EXPORT int prefix##DestroyProgram(Program** p) { return destroy(p); }               \
  }
