#pragma once

namespace mutoscope {

// A file that took the number of a closed stream would get whatever is printed, so this function gives those numbers a
// placeholder. Writing to the placeholder fails.
void occupy_closed_streams();

bool stderr_is_a_terminal();
// The result is true if stderr is a pipe whose reader has not yet taken all that was written.
bool stderr_has_unread_bytes();

}  // namespace mutoscope
