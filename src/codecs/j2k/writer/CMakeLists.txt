target_sources(subband_host PRIVATE boxes.cpp encode_parameters.cpp pcrd.cpp tier2_encoder.cpp planner.cpp quantization.cpp
  gdal_layout.cpp recode.cpp segments.cpp source_segments.cpp)
