//! Reads which GPUs a fatbin, cubin or PTX file has code for.
