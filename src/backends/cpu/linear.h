#pragma once

#include "backends/backend.h"
#include "backends/cpu/int8_multiplier.h"
#include "backends/cpu/workers.h"

namespace mutoscope::cpu {

// Whether pack_matrix can add these up as it packs them. It always can for one part with no factors.
bool can_pack_directly(const Multiplier& multiplier, std::span<const PatchedRows> parts);
// Each base has contiguous rows or contiguous columns.
std::unique_ptr<Packed> pack_matrix(const Workers& workers, const Multiplier& multiplier,
                                    std::span<const PatchedRows> parts, DType dtype);

// The bytes of a matrix of these parts' own integers, in the same blocks.
Tensor pack_integers(const Workers& workers, const StoredInt8Multiplier& multiplier,
                     std::span<const EncodedPart> parts);

// A task takes `row_tile` tokens through several blocks of columns, finishing each while it is still in the cache.
// The epilogue's terms may have a multiplier of their own.
void linear(const Workers& workers, const Multiplier& multiplier, int64_t row_tile, const Tensor& x,
            const Packed& matrix, const Epilogue& epilogue, const Tensor& y, const Multiplier* for_terms = nullptr);

std::unique_ptr<Packed> pack_stack(const Workers& workers, const Multiplier& multiplier,
                                   std::span<const Tensor> matrices, DType dtype);
// All groups' tasks are shared out at once, since a group may be a single row.
void grouped_linear(const Workers& workers, const Multiplier& multiplier, const Tensor& x, const Packed& stack,
                    Groups groups, const Epilogue& epilogue, const Tensor& y);

}  // namespace mutoscope::cpu
