/* SPDX-License-Identifier: MIT */
/* nvcc's file of this name checks its host compiler. Without nvcc there is nothing to check. */
