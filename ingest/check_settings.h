// Refuses settings that are malformed or contradict each other, as wrong usage.
#pragma once

#include "ingest/settings.h"

bool pm_check_ingest_settings(const pm_ingest_settings *settings, pm_error *err);
