subband_add_sources(
  HOST codestream.cpp container.cpp cost.cpp cpu_driver.cpp decode_job.cpp job_view.cpp output_format.cpp reader.cpp
  DISPATCH codec.cpp
  CUDA cuda_driver.cpp decode.cu)
# Corrupt streams overflow, and must give the same samples on every target.
subband_add_cpu_kernels(decode_cpu.cpp OPTIONS -fwrapv ${register_pressure_options})
