subband_add_sources(
  HOST cpu_driver.cpp input_filters.cpp layout.cpp plan.cpp reader.cpp
  DISPATCH codec.cpp
  CUDA cuda_driver.cpp unpack.cu)
subband_add_cpu_kernels(unpack_cpu.cpp OPTIONS -fno-strict-aliasing)
