"""An index of the unwell keys, by cause. Only passes that fail or recover touch it.

A key is *unwell* if it is failing, not decodable, stopped by a `TerminalError` or blamed for a
crash.
"""
