target_sources(subband_host PRIVATE tile_part_index.cpp header.cpp packet.cpp progression.cpp tile.cpp
                                    tile_part_search.cpp saved_index.cpp outline.cpp)
