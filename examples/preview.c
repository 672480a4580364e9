// Writes a small HTJ2K preview of a JPEG 2000, JPEG XR or JPEG image: preview INPUT OUTPUT
#include <stdio.h>
#include <stdlib.h>
#include <subband.h>

static void check_status(subband_status status) {
  if (status == SUBBAND_OK) return;
  fprintf(stderr, "preview: %s\n", subband_error_message());
  exit(1);
}

int main(int argument_count, char** arguments) {
  if (argument_count != 3) {
    fputs("usage: preview INPUT OUTPUT\n", stderr);
    return 2;
  }

  subband_item item = {.size = sizeof item, .path = arguments[1]};
  const subband_info* info;
  check_status(subband_read_info(&item, &info));
  const int64_t longer_side = info->width > info->height ? info->width : info->height;
  while (item.reduce < info->levels && longer_side >> item.reduce > 256) ++item.reduce;

  subband_decoder* decoder;
  subband_result* decoded;
  check_status(subband_decoder_new(NULL, &decoder));
  check_status(subband_decode(decoder, &item, 1, NULL, &decoded));
  const subband_tensor* image = subband_result_outcome(decoded, 0)->tensor;

  subband_picture picture = {.size = sizeof picture,
                             .data = image->data,
                             .height = image->shape[1],
                             .width = image->shape[2],
                             .channels = image->shape[3],
                             .type = image->type,
                             .color_space = info->color_space == SUBBAND_YCBCR ? SUBBAND_RGB : info->color_space,
                             .alpha = info->channel[info->channels - 1].alpha,
                             .bits = info->channel[0].bits,
                             .icc = info->icc,
                             .icc_length = info->icc_length};
  subband_encoder* encoder;
  subband_result* encoded;
  check_status(subband_encoder_new(NULL, &encoder));
  check_status(subband_encode(encoder, &picture, 1, NULL, &encoded));

  const subband_outcome* preview = subband_result_outcome(encoded, 0);
  FILE* file = fopen(arguments[2], "wbx");
  if (!file || fwrite(preview->data, 1, preview->length, file) != preview->length || fclose(file) != 0) {
    perror(arguments[2]);
    return 1;
  }

  subband_result_free(encoded);
  subband_encoder_free(encoder);
  subband_result_free(decoded);
  subband_decoder_free(decoder);
  subband_info_free(info);
  return 0;
}
