#pragma once

#include "formats/folder.h"

namespace mutoscope {

constexpr std::string_view kSpieceModel = "spiece.model";

// The tokenizer.json that transformers would make of a T5 folder's spiece.model and the configs beside it.
// SentencePiece's own library gives other ids, for special tokens and some accents.
File convert_spiece(const Folder& folder);

}  // namespace mutoscope
