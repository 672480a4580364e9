target_sources(subband_host PRIVATE box_lengths.cpp boxes.cpp file_headers.cpp)
