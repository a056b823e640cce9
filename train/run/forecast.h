// What a run will take: of its stores, of the disk and of time. Private to train/run/.
// Each fills its part of the trainer's summary, and needs the memory plan there.
#pragma once

#include "kernels/cards.h"
#include "train/run/trainer.h"

// Warns where a store is repeated more than four times, unless --epochs asks for just that.
bool pm_forecast_data(pm_trainer *trainer, pm_error *err);

// Warns if the disk lacks room for what the run is sure to save.
void pm_forecast_disk(pm_trainer *trainer);

// Plans the first few steps, and times them by the cost model. Only for a GPU.
bool pm_forecast_time(pm_trainer *trainer, pm_error *err);

// What --gpu names: one of pm_cards, or the measured card with another size of memory.
bool pm_forecast_card(const char *text, pm_card *card, pm_error *err);
