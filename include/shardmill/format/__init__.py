"""The documents that shardmill stores, such as manifests, and what older formats mean. No I/O."""
