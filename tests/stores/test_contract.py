from ponder.testing.conversation_contract import ConversationStoreContract


class TestBuiltInStores(ConversationStoreContract):
    pass
