subband_add_sources(
  HOST reader.cpp thin_regions.cpp plan/coded_block.cpp plan/compact_plan.cpp plan/component_selection.cpp
    plan/cost.cpp plan/invariants.cpp wavelet/strip_synthesis.cpp wavelet/support_region.cpp
    cpu/decode_driver.cpp cpu/encode_driver.cpp cpu/recode_driver.cpp
    cpu/tile_decoder.cpp cpu/tile_group.cpp
  DISPATCH codec.cpp
  CUDA cuda/compact_driver.cpp cuda/decode_driver.cpp cuda/descriptors.cpp cuda/encode_driver.cpp cuda/expansion.cu
    cuda/pack.cu cuda/packetizer.cpp cuda/prototypes.cpp
    classic/decode.cu classic/encode.cu ht/decode.cu ht/encode.cu wavelet/analysis.cu wavelet/synthesis.cu
    wavelet/two_level_synthesis.cu writer/packets.cu)
subband_add_cpu_kernels(classic/encode_cpu.cpp ht/encode_cpu.cpp OPTIONS ${simd_options})
subband_add_cpu_kernels(wavelet/analysis_cpu.cpp OPTIONS ${simd_options} ${write_prefetch_options})
subband_add_cpu_kernels(classic/decode_cpu.cpp wavelet/synthesis_cpu.cpp
  OPTIONS ${simd_options} ${register_pressure_options})
subband_add_cpu_kernels(ht/decode_cpu.cpp OPTIONS ${simd_options} ${register_pressure_options} ${write_prefetch_options})
add_subdirectory(codestream)
add_subdirectory(container)
add_subdirectory(planner)
add_subdirectory(writer)
