import unittest

import stats


class Test(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(stats.mean([1, 4]), 2.5)
