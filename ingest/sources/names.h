// What a file's name says about it. Content outranks all of this, except for stray files.
#pragma once

#include "ingest/settings.h"
#include "ingest/sources/stream.h"

pm_view pm_base_name(const char *path);
bool pm_name_ends_with(pm_view name, const char *suffix); // in any case

// Why a file found in a folder or an archive is no data (a README, a hidden file), or NULL.
const char *pm_stray_reason(const char *relative_path);
const char *pm_stray_folder_reason(pm_view name);

pm_view pm_without_codec_suffix(pm_view name); // takes off one ".gz" or the like, if it is there
bool pm_name_says_packed(pm_view name);        // compressed, or an archive
bool pm_name_says_archive(pm_view name);
pm_record_format pm_name_says_format(pm_view name); // PM_FORMAT_AUTO if it does not
bool pm_name_says_data(pm_view name);               // any of those
bool pm_name_says_office_file(pm_view name);        // a zip archive inside, but not of data
