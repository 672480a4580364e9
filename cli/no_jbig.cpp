// Replaces the JBIG codec of the static libtiff in distributed wheels, because its library is under the GPL.
#include <tiffio.h>

extern "C" int TIFFInitJBIG(TIFF* tiff, int /*scheme*/) {
  TIFFErrorExtR(tiff, "subband", "this build does not read JBIG compression");
  return 0;
}
