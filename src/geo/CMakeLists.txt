# Only the CLI and the Python extension link these objects, so the installed library does not depend on Expat.
add_library(subband_geo OBJECT ../base/tiff_structure.cpp epsg.cpp geo_keys.cpp geojp2.cpp georeference.cpp gml.cpp xml.cpp)
target_include_directories(subband_geo PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subband_geo PUBLIC EXPAT::EXPAT)
