#pragma once

#include "model_files/assembly.h"

namespace mutoscope::ltx2 {

// This is Family's hook. It chooses the scheduler, and joins the connectors.
void complete(Assembly& assembly);

}  // namespace mutoscope::ltx2
