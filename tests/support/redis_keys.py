"""For tests that look at Redis directly. `kubeshard/store/keys.py` says what each key holds."""

from kubeshard.store.keys import Area

PREFIX, FLEET = Area.PARTITION.value, Area.FLEET.value
