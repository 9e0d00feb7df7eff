#pragma once

#include <string>
#include <string_view>

// GPT-2's alphabet, in which a visible character stands for each byte.
namespace mutoscope {

std::string to_byte_alphabet(std::string_view bytes);
// A piece with any other character is given back as it is.
std::string from_byte_alphabet(std::string_view piece);

}  // namespace mutoscope
