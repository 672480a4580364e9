subband_add_sources(
  HOST
    cpu_decoder.cpp cpu_driver.cpp decode_job.cpp entropy_data.cpp headers.cpp huffman_tables.cpp libjpeg_decoder.cpp
    reader.cpp scan_layout.cpp segments.cpp stray_bytes.cpp
    cpu/lane.cpp cpu/pixel_writer.cpp cpu/reconstruction.cpp cpu/scan_decoder.cpp cpu/segment_decoder.cpp
    cpu/step_table.cpp
  DISPATCH codec.cpp
  CUDA
    cuda/driver.cpp cuda/job_list.cpp cuda/sub_batch.cpp cuda/idct.cu cuda/output.cu cuda/prediction.cu
    cuda/synchronization.cu cuda/unit_decoding.cu cuda/unstuffing.cu)
# Corrupt streams overflow the IDCT, and must yield the same samples on every target.
subband_add_cpu_kernels(cpu/color_row_cpu.cpp cpu/decoding_loop_cpu.cpp cpu/idct_cpu.cpp OPTIONS ${simd_options} -fwrapv)
