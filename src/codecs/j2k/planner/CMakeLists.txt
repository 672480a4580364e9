target_sources(subband_host PRIVATE block_jobs.cpp decode_window.cpp planner.cpp output_jobs.cpp tile_planner.cpp
                                    plan_cache.cpp single_layer.cpp window_prefetch.cpp)
