#pragma once

#include <vector>

#include "adapters/adapter_file.h"

// What a LoRA's header passes on to the LoRAs that are made from it.
namespace mutoscope {

// All except what the new file makes untrue: the hashes, and the scale, which is now in the factors.
Metadata converted_notes(const AdapterFile& adapter);
// All inputs' notes, without their ranks either. Trigger words and counts of tags are joined. Where other entries
// differ, the first keeps its key and later ones become KEY.2, KEY.3 and so on.
Metadata merged_notes(const std::vector<const AdapterFile*>& adapters);

}  // namespace mutoscope
