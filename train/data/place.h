// A place in a mixture's data, as a checkpoint records it, so that a run with other stores or
// weights can go on from it.
#pragma once

#include "common/json.h"
#include "train/data/mixture.h"

// Puts the members of an object, which the caller opens and closes.
bool pm_place_put(pm_json_writer *writer, const pm_mixture *mixture, const pm_order *order,
                  pm_error *err);

// With the same stores and weights, it is the very place. With others, each store that was there
// before goes on with the chains that its pass had not used, and the shares are counted afresh.
// Free `place` after a failure too.
bool pm_place_get(json_object *saved, const pm_mixture *mixture, pm_order_place *place,
                  pm_error *err);
