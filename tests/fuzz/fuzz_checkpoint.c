// The input is tried as a checkpoint's list of checksums and as its position.
#include "tests/fuzz/folder.h"
#include "train/checkpoint/series.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const pm_path run = in_scratch("run"), folder = pm_checkpoint_path(run.text, 1);
    place_file(folder.text, PM_POSITION_FILE, (pm_view){(const char *)data, size});
    place_file(folder.text, PM_CHECKSUMS_FILE, (pm_view){(const char *)data, size});
    pm_error err;
    pm_position position;
    if (pm_position_read(pm_path_in(folder.text, PM_POSITION_FILE).text, &position, &err) &&
        (position.step < 0 || position.micro_tokens < 0 ||
         position.recompute > PM_RECOMPUTE_LAYER || position.precision > PM_PRECISION_FP8))
        abort();
    // No file lists its own checksum.
    if (pm_series_find(&(pm_series){.run = run.text}, &position, &err)) abort();
    return 0;
}
