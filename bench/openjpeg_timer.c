// With LD_PRELOAD, sums the CPU time that a program spends in the decoding functions of libopenjp2.so.7, and writes it
// in seconds to the file that OPENJPEG_TIMER_OUTPUT names. The program must call the library from one thread at a time.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static clock_t total_ticks;

// The functions are looked up by handle, since a module that is loaded with RTLD_LOCAL hides them from RTLD_NEXT.
#define DEFINE_TIMED_FUNCTION(name, parameters, arguments)                             \
  int name parameters {                                                                \
    typeof(name)* const function = dlsym(dlopen("libopenjp2.so.7", RTLD_LAZY), #name); \
    const clock_t start = clock();                                                     \
    const int result = function arguments;                                             \
    total_ticks += clock() - start;                                                    \
    return result;                                                                     \
  }

DEFINE_TIMED_FUNCTION(opj_read_header, (void* stream, void* codec, void* image), (stream, codec, image))
DEFINE_TIMED_FUNCTION(opj_decode, (void* codec, void* stream, void* image), (codec, stream, image))
DEFINE_TIMED_FUNCTION(opj_get_decoded_tile, (void* codec, void* stream, void* image, uint32_t tile_index),
                      (codec, stream, image, tile_index))
DEFINE_TIMED_FUNCTION(opj_decode_tile_data, (void* codec, uint32_t tile_index, void* data, uint32_t size, void* stream),
                      (codec, tile_index, data, size, stream))

__attribute__((destructor)) static void write_total_seconds(void) {
  FILE* const file = total_ticks != 0 ? fopen(getenv("OPENJPEG_TIMER_OUTPUT"), "w") : nullptr;
  if (file == nullptr) return;
  fprintf(file, "%f\n", (double)total_ticks / CLOCKS_PER_SEC);
  fclose(file);
}
