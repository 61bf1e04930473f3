"""The bridge to Label Studio. It needs the `label-studio` extra."""
