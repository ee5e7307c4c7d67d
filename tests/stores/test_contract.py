from ponder.testing.store_contract import StoreContract


class TestBuiltInStores(StoreContract):
    pass
