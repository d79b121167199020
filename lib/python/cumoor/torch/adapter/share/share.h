/* SPDX-License-Identifier: MIT */
/*
 * Tensors shared between processes. PyTorch passes a string, but pages travel as descriptors. So
 * the string is a ticket, which the receiver shows at the owner's socket to get them. PyTorch keeps
 * the block alive until the receiver is done. Plain regions go by classic CUDA IPC.
 */
#pragma once

#include "../block.h"

namespace cumoor
{

api::ShareableHandle share(void *ptr);
bool is_ticket(const std::string &handle);

/* Map the block for the current device. */
std::shared_ptr<void> redeem(const std::string &handle);

/* Unmap the blocks whose tensors were dropped during a capture. */
void imports_close_dropped();

/* The live block that holds @ptr. */
cumoor_block block_at(const void *ptr);

} // namespace cumoor
