import unittest

import stats


class Test(unittest.TestCase):
    def test_median(self):
        self.assertEqual(stats.median([9, 1, 5]), 5)
