// Prints the smallest arena in which this build of TFLite Micro allocates a model, or 0 if it refuses the model.
//
//   probe MODEL.tflite RESOURCE_VARIABLES

#include <sys/wait.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

// CMSIS-NN sums its weights while it prepares a layer. The sums do not change what is allocated.
extern "C" void arm_vector_sum_s8() {}
extern "C" void arm_vector_sum_s8_s64() {}

namespace {

constexpr size_t kAlignment = 16;
constexpr size_t kLargeArena = 64 << 20;
alignas(kAlignment) uint8_t arena[kLargeArena];
alignas(kAlignment) uint8_t model[64 << 20];

bool Allocates(size_t arena_bytes, int variable_count) {
  tflite::MicroMutableOpResolver<200> resolver;
  ADD_OPERATORS
  tflite::MicroAllocator* allocator = tflite::MicroAllocator::Create(arena, arena_bytes);
  tflite::MicroResourceVariables* variables = nullptr;
  if (variable_count > 0) {
    variables = tflite::MicroResourceVariables::Create(allocator, variable_count);
  }
  auto* interpreter = new tflite::MicroInterpreter(tflite::GetModel(model), resolver, allocator, variables);
  return interpreter->AllocateTensors() == kTfLiteOk;
}

// Some kernels crash in an arena that is too small, so each try has a process of its own.
bool Fits(size_t arena_bytes, int variable_count) {
  if (fork() == 0) {
    _exit(Allocates(arena_bytes, variable_count) ? 0 : 1);
  }
  int status = 0;
  wait(&status);
  return status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  FILE* file = argc == 3 ? fopen(argv[1], "rb") : nullptr;
  if (file == nullptr || fread(model, 1, sizeof(model), file) == 0) {
    return 2;
  }
  const int variable_count = atoi(argv[2]);
  if (!Fits(kLargeArena, variable_count)) {
    puts("0");
    return 0;
  }
  size_t too_small = 0;
  size_t enough = kLargeArena;
  while (enough - too_small > kAlignment) {
    const size_t middle = (too_small + enough) / 2;
    if (Fits(middle, variable_count)) {
      enough = middle;
    } else {
      too_small = middle;
    }
  }
  printf("%zu\n", enough);
}
