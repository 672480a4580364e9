subband_add_sources(HOST
  frame_samples.cpp frame_transcoder.cpp jpeg_scan_check.cpp metadata_check.cpp options.cpp output_metadata.cpp
  psnr.cpp source_bytes.cpp source_metadata.cpp source_transcoder.cpp stream_header.cpp
  transcode.cpp verify.cpp)
