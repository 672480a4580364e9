subband_add_sources(HOST fragments.cpp query.cpp scanner.cpp sliding_window.cpp)
