"""Writes georeferenced test files with GDAL."""

import numpy as np
import rasterio
from rasterio import Affine

from samples import make_image

UTM = "EPSG:32632"
ORIGIN = Affine.translation(499980, 5200020)
LOSSLESS = {"QUALITY": 100, "REVERSIBLE": True}
# The driver and the creation options of each way to store a georeference.
FORMATS = {
    "geotiff": ("GTiff", {}),
    "geojp2": ("JP2OpenJPEG", {"CODEC": "JP2", "GMLJP2": False, **LOSSLESS}),
    "gmljp2": ("JP2OpenJPEG", {"CODEC": "JP2", "GeoJP2": False, **LOSSLESS}),
    "gmljp2_v2": ("JP2OpenJPEG", {"CODEC": "JP2", "GeoJP2": False, "GMLJP2V2_DEF": True, **LOSSLESS}),
    "cog": ("COG", {"BLOCKSIZE": 128, "COMPRESS": "DEFLATE", "PREDICTOR": "YES"}),
}
RESOLUTIONS = {"B01": 60, "B02": 10, "B05": 20, "B08": 10, "B8A": 20, "B09": 60, "B11": 20}


def make_transform(resolution):
    return ORIGIN @ Affine.scale(resolution, -resolution)


def write_scene(path, image, format_name="geojp2", crs=UTM, transform=None, tags=None, nodata=None, **options):
    driver, defaults = FORMATS[format_name]
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    profile = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype, nodata=nodata)
    transform = None if "gcps" in options else transform or make_transform(10)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", driver, crs=crs, transform=transform, **profile, **defaults | options) as dataset:
        dataset.update_tags(**tags or {})
        dataset.write(bands)
    # rasterio would prefer this sidecar to the file's own metadata.
    path.with_name(path.name + ".aux.xml").unlink(missing_ok=True)
    return path


def upsample(image, factor):
    return image.repeat(factor, 0).repeat(factor, 1)


def write_product(directory, width=132, height=96):
    """Write a Level-2A SAFE product. Return each band on the 10 m grid."""
    granule, images = directory / "GRANULE/L2A_T32TNM_A044537_20240101T102329", {}
    for seed, (band, finest) in enumerate({**RESOLUTIONS, "SCL": 20}.items()):
        for resolution in {finest, 60}:
            factor, dtype = resolution // 10, np.uint8 if band == "SCL" else np.uint16
            image = make_image(height // factor, width // factor, 1, dtype, seed)
            name = f"IMG_DATA/R{resolution}m/T32TNM_20240101T102329_{band}_{resolution}m.jp2"
            write_scene(granule / name, image, transform=make_transform(resolution), BLOCKXSIZE=64, BLOCKYSIZE=64)
            if resolution == finest:
                images[band] = upsample(image, factor)
    (granule / "QI_DATA").mkdir()
    for name in "QI_DATA/MSK_DETFOO_B02.jp2", "IMG_DATA/R10m/._T32TNM_20240101T102329_B02_10m.jp2":
        (granule / name).write_bytes(b"not a band")
    (directory / "MTD_MSIL2A.xml").write_text("<product/>")
    return images
